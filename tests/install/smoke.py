"""Tries the installed Stepwell from an empty folder: `python smoke.py bare`, or `all`."""

import importlib
import json
import os
import pkgutil
import re
import subprocess
import sys
import sysconfig
import tempfile
import urllib.request
from pathlib import Path

import stepwell

SCRIPT = Path(sysconfig.get_path("scripts"), "stepwell")


def command(status, *words):
    done = subprocess.run([SCRIPT, *words], capture_output=True, encoding="utf-8")
    assert done.returncode == status, (words, done)
    return done.stdout if status != 2 else done.stderr


def import_everything(has_extras):
    for module in pkgutil.walk_packages(stepwell.__path__, "stepwell.", lambda _: None):
        # The last is loaded only for a graph that LangGraph itself has compiled.
        if module.name.endswith(("__main__", "graph.foreign")):
            continue
        try:
            importlib.import_module(module.name)
        except ImportError as error:
            assert not has_extras and "pip install" in str(error), (module.name, error)


def use_the_starter():
    from stepwell.context import select

    assert "退款" in str(select("退款", "天氣很好。退款需要審批。", 7))
    command(0, "new", ".")
    command(3, "run", "--thread", "t", "--input", '{"customer": "梅", "amount": 250}')
    assert "Refund 250 to 梅?" in command(0, "inbox")
    done = json.loads(command(0, "resume", "t", "--answer", '{"approved": true}', "--json"))
    assert done["values"]["log"][-1].startswith("paid 250")
    assert "review" in command(0, "draw")


def open_the_inspector():
    get = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
    with subprocess.Popen([SCRIPT, "serve", "--port", "0"], stdout=subprocess.PIPE) as server:
        try:
            root = re.search(r"http://\S+", server.stdout.readline().decode())[0]
            page = get(f"{root}/inspector/").read().decode()
            script = re.search(r'src="\./([^"]+\.js)"', page)[1]
            assert get(f"{root}/inspector/{script}").read()
        finally:
            server.terminate()


if __name__ == "__main__":
    has_extras = {"bare": False, "all": True}[sys.argv[1]]
    assert Path(stepwell.__file__).is_relative_to(sys.prefix), "This is not an installed copy."
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        import_everything(has_extras)
        use_the_starter()
        if has_extras:
            open_the_inspector()
        else:
            assert '".[server]"' in command(2, "serve")
            assert '".[server]"' in command(2, "inspect")
            assert '".[postgres]"' in command(2, "threads", f"postgresql:///x?host={folder}")
    print(f"Python {sys.version.split()[0]}, {sys.argv[1]}: the installed Stepwell works.")
