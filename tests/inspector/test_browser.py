"""The inspector as people use it, in Chromium."""

import re
from contextlib import suppress
from datetime import date
from decimal import Decimal
from urllib.parse import urlencode

import pytest
from langchain_core.messages import HumanMessage
from playwright.sync_api import expect

from stepwell.checkpoint import open_saver
from stepwell.graph import MessagesState, StateGraph
from stepwell.types import interrupt
from tests.inspector import graphs
from tests.inspector.graphs import application
from tests.inspector.support import ENVIRONMENT, KEYS, SPECS, chromium, on
from tests.server.support import Processes, until
from tests.services import MissingProgramError

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    try:
        with chromium() as browser:
            yield browser
    except MissingProgramError as error:
        pytest.skip(f"the tests in a browser were left out: {error}")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("inspector")


@pytest.fixture(scope="module")
def saver(folder):
    with open_saver(folder / "stepwell.db") as saver:
        yield saver


@pytest.fixture(scope="module")
def loans(saver):
    return on(saver, graphs.loans)


@pytest.fixture(scope="module")
def servers(folder, saver):
    with Processes(folder) as processes:
        yield {
            "serve": processes.serve(*SPECS, env=ENVIRONMENT),
            "inspect": processes.start("inspect", "stepwell.db", "--port", 0),
        }


@pytest.fixture
def visit(browser, servers):
    """Opens a view. A script error, a breach of its policy or another host fails the test."""
    contexts, faults = [], []

    def visit(view, who="reviewer", command="serve", options=None, **params):
        root = servers[command].url.removesuffix("/inspector/")
        size = {"width": 1440, "height": 900}
        contexts.append(
            browser.new_context(viewport=size, **{"locale": "en-US", **(options or {})})
        )
        page = contexts[-1].new_page()
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("console", lambda said: "Security Policy" in said.text and faults.append(said.text))
        page.on("request", lambda sent: sent.url.startswith(root) or faults.append(sent.url))
        page.goto(f"{root}/#/{view}?{urlencode(params)}")
        if command == "serve" and who:
            page.get_by_label("API key").fill(KEYS[who])
            page.keyboard.press("Enter")
        return page

    yield visit
    for context in contexts:
        context.close()
    assert faults == []


def press(scope, name):
    scope.get_by_role("button", name=name, exact=True).click()


def steps(page):
    return page.get_by_role("listbox").get_by_role("option").locator("strong")


def status(page):
    return page.locator(".thread-head .status")


def node(page, name):
    return page.locator(".box").filter(has=page.get_by_text(name, exact=True))


def test_an_approver_answers_in_the_inbox_and_a_second_is_told_who_was_first(visit, loans):
    loans.invoke(application(900_000), "inbox-later")
    loans.invoke(application(51_000, "申请人 3"), "inbox-sooner")
    first, second, watcher = visit("inbox"), visit("inbox", "manager"), visit("inbox", "manager")
    expect(first.locator(".list a").first).to_contain_text("Lend 51,000 to 申请人 3?")
    expect(first.locator(".question")).to_contain_text("Due in 14 hours")
    expect(watcher.get_by_label("Rate")).to_have_value("4.5")

    press(first, "Send answer")
    expect(first.get_by_text("This is required.")).to_be_visible()
    first.get_by_label("Yes").check()
    first.get_by_label("Rate").fill("25")
    press(first, "Send answer")
    expect(first.get_by_text("It must be at most 20.")).to_be_visible()
    first.get_by_label("Rate").fill("6.5")

    # The second answer leaves its browser first, and reaches the server last.
    held = []
    second.route("**/api/answer", lambda route: held.append(route))
    second.get_by_label("No", exact=True).check()
    press(second, "Send answer")
    # Playwright calls the handler only while it is being waited on.
    until(lambda: second.wait_for_timeout(1) or held)
    press(first, "Send answer")
    expect(first.get_by_text("Your answer was sent.")).to_be_visible()
    held[0].continue_()
    told = re.compile(r"Answered by reviewer on .* Your answer was not used\.")
    expect(second.locator(".question")).to_contain_text(told)
    expect(watcher.locator(".question")).to_contain_text("Answered by reviewer")
    expect(first.locator(".list")).not_to_contain_text("inbox-sooner")

    until(lambda: loans.get_status("inbox-sooner") == "completed")
    [answer] = [one for entry in loans.get_audit_trail("inbox-sooner") for one in entry.answers]
    given = {"approved": True, "rate": 6.5, "term": "36 months"}
    assert (answer.actor, answer.answer) == ("reviewer", given)


def test_a_live_run_streams_its_tokens_and_can_be_stopped_and_resumed(visit, tmp_path):
    gate, page = tmp_path / "gate", visit("threads")
    press(page, "New run")
    page.get_by_role("dialog").get_by_label("Graph").select_option("support")
    page.get_by_label("Message").fill(f"订单在哪里？ {gate}")
    press(page, "Run")

    expect(page.locator(".message.coming p")).to_have_text("Order 1042 left the")
    expect(status(page)).to_have_text("Running")
    expect(node(page, "agent")).to_have_class(re.compile("busy"))
    expect(steps(page)).to_have_text(["Input", "agent", "tools", "agent"])
    expect(page.locator(".message.tool")).to_contain_text("顺丰")

    press(page, "Stop")
    press(page, "Stop the run")
    expect(status(page)).to_have_text("Cancelled")
    gate.touch()
    press(page, "Resume")
    press(page.get_by_role("dialog"), "Resume")
    expect(status(page)).to_have_text("Completed")
    expect(page.locator(".message.assistant p")).to_have_text([graphs.REPLY])
    expect(page.locator(".totals")).to_contain_text("Tokens240Cost0.0008")


def test_a_form_starts_a_run_with_the_declared_types_and_keeps_its_secret(visit, loans):
    page = visit("threads")
    press(page, "New run")
    page.get_by_label("Thread id").fill("表单-1")
    page.get_by_label("Name").fill("Applicant 9")
    page.get_by_label("Income").fill("100000.10")
    page.get_by_label("Amount").fill("700")
    expect(page.get_by_label("Account")).to_have_attribute("type", "password")
    page.get_by_label("Account").fill("VISA-WXYZ")
    press(page, "Run")
    expect(status(page)).to_have_text("Completed")
    expect(page.locator(".change")).to_contain_text("Paid into ***")
    assert "VISA-WXYZ" not in page.content()
    applicant = loans.get_state("表单-1").values["applicant"]
    assert applicant == graphs.Applicant("Applicant 9", Decimal("100000.10"))


def test_a_form_sends_nothing_for_what_was_left_blank(visit, saver):
    page = visit("threads")
    press(page, "New run")
    page.get_by_role("dialog").get_by_label("Graph").select_option("visits")
    page.get_by_label("Thread id").fill("blank")
    press(page, "Run")
    page.get_by_role("button", name="Answer").click()
    page.get_by_label("Your answer").fill("2027-02-01")
    press(page, "Send answer")
    expect(status(page)).to_have_text("Completed")
    assert on(saver, graphs.visits).get_state("blank").values == {"day": date(2027, 2, 1)}


def test_each_step_has_its_diff_its_path_and_its_address(visit, loans):
    with suppress(LookupError):
        loans.invoke(application(9000, account="closed-99812"), "a/b?c#d")
    page = visit("thread", command="inspect", id="a/b?c#d")
    inner = ["screening / identity", "screening / sanctions"]
    after = ["assess", "reserve", "pay", "Undo reserve"]
    expect(steps(page)).to_have_text(["Input", "credit, screening", *inner, *after])
    expect(page.locator(".cause")).to_contain_text("The bank knows no account ***")
    expect(page.get_by_role("option").nth(1)).to_contain_text("Retries: 1")
    expect(node(page, "pay")).to_have_class(re.compile("bad"))
    expect(node(page, "sanctions")).to_have_class(re.compile("visited"))
    expect(node(page, "review")).not_to_have_class(re.compile("visited"))
    expect(page.locator(".lines g.taken text")).to_have_text(["approve"])
    expect(node(page, "End")).not_to_have_class(re.compile("visited"))

    page.get_by_role("listbox").focus()
    for title in ("pay", "reserve", "assess"):
        page.keyboard.press("ArrowUp")
        expect(page.locator(".pane-head.tall h2")).to_have_text(title)
    page.reload()
    expect(page.locator(".change")).to_have_text(["decisionAddedapprove"])
    expect(page.locator(".notes")).to_contain_text("The loan is 9% of a year's income")
    expect(node(page, "reserve")).not_to_have_class(re.compile("visited"))
    expect(page.get_by_text("Read-only")).to_be_visible()
    expect(page.locator(".actions button")).to_have_count(0)


def test_a_fork_makes_a_branch_that_can_be_compared(visit, loans):
    loans.invoke(application(20_000), "forked")
    page = visit("thread", id="forked")
    page.get_by_role("option", name="credit, screening").click()
    press(page, "Fork")
    page.get_by_label("Field").select_option("amount")
    expect(page.get_by_label("Value, as JSON")).to_have_value("20000")
    page.get_by_label("Value, as JSON").fill('"a lot"')
    press(page.get_by_role("dialog"), "Fork")
    expect(page.get_by_role("alert")).to_contain_text("amount: Input should be a valid integer")
    page.get_by_label("Value, as JSON").fill("800000")
    press(page.get_by_role("dialog"), "Fork")
    expect(status(page)).to_have_text("Waiting")
    expect(page.locator(".waits")).to_contain_text("Lend 800,000")

    page.get_by_role("link", name="Branches").click()
    ways = ["assess → reserve → pay", "State edited → assess"]
    expect(page.locator(".forks .forks p")).to_have_text(ways)
    page.get_by_role("link", name="Compare").click()
    expect(steps(page.locator(".branch.left"))).to_have_text(["assess", "reserve", "pay"])
    expect(steps(page.locator(".branch.right"))).to_have_text(["State edited", "assess", "review"])
    amount = page.locator(".change", has_text="amount")
    expect(amount.locator(".side")).to_have_text(["20000", "800000"])


def test_a_thread_is_edited_cancelled_and_replayed(visit, loans):
    loans.invoke(application(700_000), "steered")
    page = visit("thread", id="steered")
    press(page, "Edit state")
    page.get_by_label("Field").select_option("findings")
    expect(page.get_by_label("Value, as JSON")).to_have_value(re.compile("Credit score"))
    page.get_by_label("Value, as JSON").fill('["Checked by hand"]')
    press(page, "Save")
    expect(steps(page).nth(-2)).to_have_text("State edited")
    state = loans.get_state("steered")
    assert state.values["findings"] == ["Checked by hand"] and len(state.interrupts) == 1

    press(page, "Cancel")
    press(page, "Cancel the thread")
    expect(status(page)).to_have_text("Cancelled")
    assert loans.get_state("steered").interrupts == ()

    page.get_by_role("option", name="Input").click()
    press(page, "Replay")
    press(page.get_by_role("dialog"), "Replay")
    expect(status(page)).to_have_text("Waiting")
    inner = ["screening / identity", "screening / sanctions"]
    again = ["Replayed from here", "credit, screening", *inner, "assess", "review"]
    expect(steps(page)).to_have_text(["Input", *again])


def test_the_list_is_live_and_is_searched_and_filtered(visit, loans):
    page = visit("threads", command="inspect", search="listed-")
    expect(page.get_by_text("No thread matches")).to_be_visible()
    for name, amount in ("listed-1", 10), ("listed-2", 990_000):
        config = {"configurable": {"thread_id": name}, "metadata": {"柜台": amount}}
        loans.invoke(application(amount), config)
    ids = page.locator("a.whole-row")
    expect(ids).to_have_text(["listed-1", "listed-2"])
    page.get_by_role("link", name="Waiting").click()
    expect(ids).to_have_text(["listed-2"])
    page.get_by_role("link", name="All").click()
    page.keyboard.press("/")
    expect(page.get_by_label("Search")).to_be_focused()
    page.get_by_label("Search").fill("柜台=10")
    expect(ids).to_have_text(["listed-1"])


def test_a_long_chat_is_paged_and_its_text_stays_text(visit, saver):
    markup = '<img src="x" onerror="document.title=1"><b>粗</b> [a](javascript:1)'
    builder = StateGraph(MessagesState).add_node("constructor", lambda state: interrupt(markup))
    graph = builder.set_entry_point("constructor").compile(saver)
    said = [HumanMessage(text) for text in (*map(str, range(99)), markup)]
    graph.invoke({"messages": said}, markup)
    page = visit("thread", id=markup)
    expect(page.locator(".message p").last).to_have_text(markup)
    expect(page.locator("h1")).to_have_text(markup)
    expect(page.locator(".waits p")).to_have_text(markup)
    expect(node(page, "constructor")).to_have_class(re.compile("warn"))
    expect(page.locator("main img")).to_have_count(0)
    press(page, "First")
    expect(page.locator(".pager")).to_have_text("1–40 of 100")
    expect(page.locator(".message p").first).to_have_text("0")

    page.get_by_role("link", name="State").click()
    page.get_by_role("button", name="messages").click()
    press(page, "Show more (50 left)")
    expect(page.locator(".tab")).to_contain_text(markup)
    press(page, "View")
    expect(page.get_by_role("dialog")).to_contain_text("does not serve this thread's graph")


def test_nodes_added_at_run_time_are_drawn_and_charted_in_chinese_and_dark(visit, saver):
    on(saver, graphs.reports).invoke({"departments": ["财务", "销售"]}, "Q1")
    options = {"locale": "zh-CN", "color_scheme": "dark"}
    page = visit("thread", command="inspect", options=options, id="Q1")
    expect(node(page, "销售")).to_have_class(re.compile("visited.*added"))
    expect(status(page)).to_have_text("已完成")
    expect(page.locator("body")).to_have_css("background-color", "rgb(14, 17, 20)")
    page.get_by_role("link", name="节点").click()
    expect(page.get_by_role("img", name="耗时")).to_be_visible()
    expect(page.get_by_role("row", name="财务").get_by_role("cell").nth(1)).to_have_text("1")
    press(page, "浅色主题")
    press(page, "English")
    expect(page.locator("h1")).to_have_text("Nodes")
    expect(page.locator("body")).to_have_css("background-color", "rgb(246, 247, 248)")


def test_a_wrong_key_a_missing_thread_and_a_lost_server_are_explained(visit):
    page = visit("thread", who=None, id="nowhere")
    page.get_by_label("API key").fill("not the key")
    press(page, "Sign in")
    expect(page.get_by_role("alert")).to_have_text("That key was not accepted.")
    page.get_by_label("API key").fill(KEYS["south"])
    press(page, "Sign in")
    expect(page.get_by_role("alert")).to_have_text("There is no thread 'nowhere'.")
    page.get_by_role("link", name="Threads").click()
    expect(page.get_by_text("No threads yet")).to_be_visible()
    page.context.set_offline(True)
    expect(page.get_by_role("alert")).to_contain_text("The server does not answer")
    page.context.set_offline(False)
    expect(page.get_by_role("alert")).to_have_count(0)
