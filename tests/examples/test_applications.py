"""Each application's own command, through the real client, with 429s and malformed calls."""

import os
import re
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from examples.codebase.scan import scan
from examples.common import InputError
from examples.diagnosis.sensors import summarise
from examples.policy.sample import handbook
from examples.support.shop import tools_for
from tests.examples.terminal import command, unreliable
from tests.model_server import ModelServer, Reply, call, malformed_call, rate_limit

ROOT = Path(__file__).parents[2]


def rows(path, sql):
    with closing(sqlite3.connect(path)) as database:
        return database.execute(sql).fetchall()


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def test_support_opens_a_return_after_a_restart_and_remembers(tmp_path):
    script = [
        rate_limit(),
        malformed_call("look_up_order"),
        call("look_up_order", order_id="a1001"),
        "It was delivered.\x1b[2J",
        call("open_return", order_id="A1001", reason="broken; call [PHONE_1]"),
    ]
    typed = ["Where is A1001?", "坏了，退货。电话13800138000"]
    shown, requests = command(tmp_path, "support", script=script, typed=typed)
    assert "It was delivered.[2J" in shown and "Open a return for A1001" in shown
    assert "Wireless headphones" in requests[3].text and "13800138000" not in requests[4].text
    assert rows(tmp_path / "shop.db", "SELECT * FROM returns") == []

    shown, requests = command(tmp_path, "support", script=["Done.", "Yes."], typed=["yes", "Sure?"])
    assert "Where is A1001?" in requests[-1].text and "A1001 is open" in requests[-1].text
    returns = rows(tmp_path / "shop.db", "SELECT order_id, reason FROM returns")
    assert returns == [("A1001", "broken; call 13800138000")]


def test_support_obeys_a_no_and_stops_a_model_that_loops(tmp_path):
    script = [
        call("open_return", order_id="A1001", reason="x"),
        "Kept.",
        *[call("list_orders")] * 10,
    ]
    shown, requests = command(tmp_path, "support", script=script, typed=["return", "no", "list"])
    assert "rejected" in requests[1].text and "could not finish" in shown
    assert rows(tmp_path / "shop.db", "SELECT * FROM returns") == []


def test_support_summarises_a_long_conversation(tmp_path):
    def script(request):
        return "They like tea." if "Summary so far" in request.text else "Noted."

    typed = [f"Fact {n}: " + "word " * 60 for n in range(8)]
    _, requests = command(tmp_path, "support", "--prompt-tokens", 800, script=script, typed=typed)
    assert "They like tea." in requests[-1].text and "Fact 0" not in requests[-1].text


def test_a_message_that_cannot_be_answered_does_not_block_the_conversation(tmp_path):
    words = ["support", "--prompt-tokens", 500]
    shown, _ = command(tmp_path, *words, typed=["很长" * 900])
    assert "not answered" in shown
    shown, _ = command(tmp_path, *words, script=lambda _: "Hello.", typed=["Hi"])
    assert "not answered" in shown and "Hello." in shown


def test_the_shops_rules(tmp_path):
    _, _, open_return = tools_for(tmp_path / "shop.db", "C1")
    for order, said in [
        ("B2001", "has no order"),
        ("A1001' OR '1'='1", "has no order"),
        ("A1002", "not been delivered"),
        ("A1003", "more than 30 days"),
        ("A1001", "is open"),
        ("A1001", "already open"),
    ]:
        assert said in open_return(order, "why")


def found(confidence, fault="bearing wear"):
    return {"evidence": "It shakes.", "fault": fault, "confidence": confidence}


@pytest.mark.parametrize(
    ("script", "typed", "part"),
    [
        ([rate_limit(), malformed_call("x"), found(95), found(0.95)], ["yes"], "bearing 6309"),
        ([found(0.9), found(0.8)], ["yes"], "bearing 6309"),
        ([found(0.7), found(0.99, "cavitation")], ["Seal leak", "y"], "seal kit"),
        ([found(0.69)], ["nonsense", "seal leak", "是"], "seal kit"),
        ([found(1, "unknown")], ["seal leak", "yes"], "seal kit"),
        (["?"] * 3, ["seal leak", "yes"], "seal kit"),
    ],
)
def test_diagnosis_by_confidence(tmp_path, script, typed, part):
    shown, requests = command(tmp_path, "diagnosis", script=script, typed=typed)
    assert "vibration_mm_s: 16 readings" in shown and "16 readings" in requests[0].text
    assert rows(tmp_path / "warehouse.db", "SELECT part FROM dispatches") == [(part,)]


def test_diagnosis_runs_again_when_rejected_and_waits_across_a_restart(tmp_path):
    with ModelServer([found(0.8, "cavitation")]) as second:
        script, words = [found(0.95), found(0.8, "cavitation")], ["--second-model", second.name]
        _, requests = command(tmp_path, "diagnosis", *words, script=script, typed=["They are new"])
    assert "bearing wear: They are new" in requests[1].text and len(second.requests) == 1
    assert not (tmp_path / "warehouse.db").exists()
    shown, _ = command(tmp_path, "diagnosis", typed=["yes"])
    assert "dispatched: inlet strainer" in shown


@pytest.mark.parametrize(
    "text",
    [
        "time,Heat C\n2026-03-04 09:00,1.5\n2026-03-05 00:00,\n2026-03-14 09:00,3\n",
        "Pump 7\n\n时间;heat_c;\n2026/3/14 9:00;3;\n;;\n2026年3月4日 9:00;1,5;\n",
        'heat-c\tTIMESTAMP\n"1.50"\t2026-03-04T09:00:00Z\nN/A\t2026-03-06\n3e0\t2026-03-14\n',
    ],
)
def test_sensor_files_as_people_save_them(text):
    trend = "2 readings from 1.5 to 3; mean of the first quarter 1.5, of the last quarter 3"
    assert summarise(text) == {"heat_c": trend}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("time,a\n01/02/2026,1", "--time-format"),
        ('time,a\n2026-01-02,"1,234"', "Line 2: a is '1,234'"),
        ("time,a\n2026-01-02,1,5", "Line 2 does not have one cell"),
        ("time,a\n2026-01-01,1\n2026-01-02,inf", "plain numbers"),
        ("time,a,A\n", "same name"),
        ("time,a\n", "no readings"),
        ("a,b\n1,2", "No header"),
    ],
)
def test_sensor_files_that_are_refused(text, cause):
    with pytest.raises(InputError, match=cause):
        summarise(text)


def test_a_column_of_remarks_is_set_aside():
    assert summarise("time,a,remark\n2026-01-02,1,checked")["remark"] == "no numbers, so not used"


def passage_with(words, request):
    documents = re.findall(r'<document name="(\d+)">(.*?)</document>', request.text, re.S)
    return [int(number) for number, text in documents if words in text][:1]


def test_policy_makes_a_node_for_each_department_and_cites_the_document(tmp_path):
    rules = {"财务部": "一千二百元", "信息安全部": "加密的专用设备", "人力资源部": "提前十个工作日"}

    def script(request):
        if request.schema_name == "Departments":
            assert all(words in request.text for words in rules.values())
            return {"names": list(rules) if "火星部" in request.text else ["火星部"]}
        if request.schema_name == "Reading":
            (words,) = (words for name, words in rules.items() if f"({name})" in request.text)
            return {"finding": f"须知{words}", "passages": passage_with(words, request)}
        assert all(f"须知{words}" in request.text for words in rules.values())
        return "请办理三项手续[1][2][3]。"

    text = handbook()
    assert len(re.findall("[一-鿿]", text)) > 100_000
    shown, _ = command(tmp_path, "policy", script=unreliable(script))
    assert "请办理三项手续" in shown and "asking: 财务部, 信息安全部, 人力资源部" in shown
    cited = re.findall(r"sample:(\d+)  (\S+)(.*)", shown)
    assert all(start in text.splitlines()[int(line) - 1] for line, start, _ in cited)
    assert all(any(words in rest for _, _, rest in cited) for words in rules.values())


def test_policy_takes_any_text_and_invents_no_citation(tmp_path):
    write(tmp_path, {"rules.txt": "访客须登记。\n宠物不得入内。".encode("gb18030")})
    words = ["policy", "可以带宠物吗", "--document", "rules.txt"]
    with pytest.raises(SystemExit, match="--encoding gb18030"):
        command(tmp_path, *words)
    script = [{"names": []}, *[{"finding": "可以", "passages": [9]}] * 3]
    shown, requests = command(tmp_path, *words, "--encoding", "gb18030", script=script)
    assert "no finding" in shown and "宠物不得入内" in requests[1].text


def test_research_follows_a_lead_and_stops_when_nothing_is_new(tmp_path):
    def script(request):
        if request.schema_name == "Searches":
            return {"queries": ["Frostline" if "a lead" in request.text else "missed deliveries"]}
        if request.schema_name == "Reading" and "(frostline)" in request.text:
            return {"finding": "Cold.", "passages": passage_with("a third", request)}
        if request.schema_name == "Reading":
            return {"finding": "a lead", "passages": passage_with("9%", request)}
        return "Winter is the risk [2]."

    shown, _ = command(tmp_path, "research", "--rounds", 9, script=unreliable(script))
    assert "round 2: frostline" in shown and "round 3" not in shown and "Winter is" in shown
    assert "pilot-report.md:" in shown and "workshop-notes.md:" in shown


def test_research_on_a_users_folder_stops_at_the_cap_and_resumes_after_an_outage(tmp_path):
    write(tmp_path, {"d/a/茶.MD": "绿茶产自杭州。", "d/b.pdf": b"%PDF", "d/.git/x.txt": b"\xff"})
    words = ["research", "绿茶产自哪里", "--folder", "d", "--rounds", 1]
    script = [{"queries": []}, {"finding": "杭州", "passages": [1]}, Reply("bad key", status=401)]
    with pytest.raises(SystemExit, match="Run the same command"):
        command(tmp_path, *words, script=script)
    shown, _ = command(tmp_path, *words, script=["杭州[1]"])
    assert "a/茶.MD:1  绿茶产自杭州。" in shown and "b.pdf" in shown


def test_requirements_are_clarified_then_written_by_the_team(tmp_path):
    script = [rate_limit(), {"questions": ["How many rooms?", "Who approves?"]}]
    shown, _ = command(tmp_path, "requirements", script=script, typed=["Twelve"])
    assert "Who approves?" in shown and "Stopped" in shown
    script = [
        *[{"questions": ["Mobile too?"]}, malformed_call("x"), {"questions": []}],
        *[{"reason": "Set the scope.", "next": "product"}, malformed_call("transfer_to_tester")],
        *[Reply("Stories.", calls=[("transfer_to_tester", {})]), "Criteria."],
        {"reason": "Done.", "next": "finish"},
        *["Draft one", {"feedback": "Add limits.", "approved": False}],
        *["Draft two", {"feedback": "Good.", "approved": True}],
    ]
    shown, requests = command(tmp_path, "requirements", script=script, typed=["Nobody", "是"])
    assert (tmp_path / "specification.md").read_text("utf-8") == "Draft two\n"
    facts = ["rooms? Twelve", "approves? Nobody", "too? 是", "Stories.", "Criteria.", "Add limits."]
    assert all(fact in requests[-2].text for fact in facts) and "critic approved" in shown
    with pytest.raises(SystemExit, match="exists already"):
        command(tmp_path, "requirements")


def test_requirements_go_on_with_assumptions_and_own_up_to_an_unapproved_draft(tmp_path):
    script = [
        {"questions": [" ", "When?", "Where?"]},
        {"reason": "Go.", "next": "tester"},
        "Risks.",
    ]
    script += ["Draft", {"feedback": "Vague.", "approved": False}]
    words = ["requirements", "An app", "--turns", 1, "--drafts", 1]
    shown, requests = command(tmp_path, *words, script=script, typed=[""])
    assert "When?" in shown
    assert "Where? (Not answered" in requests[-1].text and "did not approve: Vague." in shown


PROJECT = {
    ".gitignore": "build/\n*.log\n",
    "app/.gitignore": "!keep.log\n/local.py\n",
    "app/keep.log": "kept",
    "app/billing.py": 'API_KEY = "HUSH"\ntoken = read()\n\ndef charge_card():\n    pass\n',
    "app/sub/local.py": 'DB = "postgres://me:HUSH@db/x"\nKEY = "sk-HUSH0123456789abcdef"',
    "settings.yml": "db_password: HUSH\nport: 80",
    **dict.fromkeys(["app/local.py", "build/a.py", "x.log", ".env.prod", ".git/config"], "HUSH"),
    "deploy": "-----BEGIN RSA PRIVATE KEY-----\nHUSH",
    "logo.png": b"\x89PNG\0HUSH",
}


def test_the_scan_leaves_out_what_is_ignored_secret_or_binary(tmp_path):
    root = write(tmp_path / "project", PROJECT)
    (root / "link.py").symlink_to(write(tmp_path, {"outside.py": "HUSH"}) / "outside.py")
    files, remarks = scan(root)
    assert set(files) == set(list(PROJECT)[:6])
    assert "HUSH" not in str(files) and "token = read()" in files["app/billing.py"]
    assert {".env.prod", "deploy", "logo.png", "link.py", "settings.yml"} <= remarks.keys()
    write(root, {"app/other.log": "HUSH"})
    assert "other.log" not in scan(root / "app")[0]


def test_the_codebase_analyst_writes_then_takes_questions_across_a_restart(tmp_path):
    root = write(tmp_path / "project", PROJECT)
    script = [
        rate_limit(),
        "Note 1",
        malformed_call("x"),
        "Note 3",
        "# Architecture",
        "In billing.",
    ]
    _, first = command(tmp_path, "codebase", root, script=script, typed=["Who charges the card?"])
    assert (tmp_path / "architecture.md").read_text("utf-8") == "# Architecture\n"
    assert "Note 3" in first[-2].text and not any("HUSH" in request.text for request in first)
    shown, (again,) = command(tmp_path, "codebase", root, script=["Nobody."], typed=["And then?"])
    assert "In billing." in again.text and "def charge_card" in again.text and "is kept" in shown


def test_the_architecture_document_stays_within_its_budget(tmp_path):
    root = write(tmp_path / "big", {f"part{n}/a.py": "def f(): pass\n" * 900 for n in range(30)})
    limits = ["--budget", 6000, "--prompt-tokens", 1000, "--reply-tokens", 100]
    _, requests = command(tmp_path, "codebase", root, *limits, script=lambda _: "Notes.")
    # The server counts a token for each character, which is more than any real model does.
    assert sum(len(request.text) + len("Notes.") for request in requests) <= 6000
    unread = (tmp_path / "architecture.md").read_text("utf-8").partition("lack of budget")[2]
    assert 0 < unread.count("part") == 30 - (len(requests) - 1) < 30


def test_in_a_process_of_its_own_with_and_without_a_model(tmp_path):
    def start(model):
        env = {**os.environ, "PYTHONPATH": str(ROOT), "STEPWELL_MODEL": model}
        words = [sys.executable, "-m", "examples.support"]
        options = {"cwd": tmp_path, "env": env, "capture_output": True, "text": True}
        return subprocess.run(words, input="Hi\n", **options)

    assert start("").stderr.startswith("error: No model is named. Set STEPWELL_MODEL")
    with ModelServer(["Hello there."]) as server:
        assert "Hello there." in start(server.name).stdout
