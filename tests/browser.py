"""A real Chromium for the pages' tests, driven through its DevTools pipe: no port is opened."""

import base64
import json
import os
import select
import shutil
import subprocess
import tempfile
from contextlib import contextmanager

import pytest

FLAGS = [
    "--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync",
    "--disable-background-networking", "--disable-component-update", "--hide-scrollbars",
    "--remote-debugging-pipe",
]  # fmt: skip
PATIENCE_S = 120


@contextmanager
def chromium():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program or os.name != "posix":
        pytest.skip("no chromium on the PATH")
    as_root = ["--no-sandbox"] if os.geteuid() == 0 else []
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        # Chromium reads commands from descriptor 3, and answers on 4.
        command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null', "sh", program]
        command += [*FLAGS, *as_root, f"--user-data-dir={profile}", "about:blank"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(command, bufsize=0, **pipes) as process:
            try:
                yield Browser(process)
            finally:
                process.terminate()


def is_picture(kind, width, height):
    """The shadows of letters are images in a PDF too, but small ones."""
    return kind == "image" and min(int(width), int(height)) >= 70


class Browser:
    """One tab. `events` holds what has happened since the last page was opened."""

    def __init__(self, process):
        self._process, self._unread, self._sent, self._session = process, b"", 0, {}
        self.events = []
        tab = self.send("Target.createTarget", url="about:blank")
        self._session = self.send("Target.attachToTarget", **tab, flatten=True)
        for domain in ("Page", "Runtime", "Network"):
            self.send(f"{domain}.enable")

    def send(self, method, **params):
        self._sent += 1
        message = {"id": self._sent, "method": method, "params": params, **self._session}
        self._process.stdin.write(json.dumps(message).encode() + b"\0")
        while (reply := self._receive()).get("id") != self._sent:
            self.events.append(reply)
        assert "error" not in reply, reply["error"]
        return reply["result"]

    def open(self, file, width=1280, height=900, scale=1):
        size = {"width": width, "height": height, "deviceScaleFactor": scale, "mobile": False}
        self.send("Emulation.setDeviceMetricsOverride", **size)
        self.events = []
        self.send("Page.navigate", url=file.resolve().as_uri())
        while not self.happened("Page.loadEventFired"):
            self.events.append(self._receive())

    def happened(self, method):
        return [event["params"] for event in self.events if event.get("method") == method]

    def evaluate(self, expression):
        value = self.send("Runtime.evaluate", expression=expression, returnByValue=True)
        assert not self.happened("Runtime.exceptionThrown"), self.happened(
            "Runtime.exceptionThrown"
        )
        assert "exceptionDetails" not in value, value["exceptionDetails"]
        return value["result"].get("value")

    def click(self, selector, across=0.5):
        """With the mouse, at that share of the element's width."""
        x, y = self._place(selector, across)
        for kind in ("mousePressed", "mouseReleased"):
            self.send("Input.dispatchMouseEvent", type=kind, x=x, y=y, button="left", clickCount=1)

    def swipe(self, selector, by, across=0.5):
        """A finger lands at that share of the element's width, and moves (x, y) pixels."""
        self.send("Emulation.setTouchEmulationEnabled", enabled=True)
        x, y = self._place(selector, across)
        for step in range(9):
            point = {"x": x + by[0] * step / 8, "y": y + by[1] * step / 8}
            kind = "touchMove" if step else "touchStart"
            self.send("Input.dispatchTouchEvent", type=kind, touchPoints=[point])
        self.send("Input.dispatchTouchEvent", type="touchEnd", touchPoints=[])
        self.send("Emulation.setTouchEmulationEnabled", enabled=False)

    def follow(self, selector):
        """Click a link to another page, and wait for that page."""
        self.events = []
        self.click(selector)
        while not self.happened("Page.loadEventFired"):
            self.events.append(self._receive())

    def download(self, selector, folder):
        """Click a button that saves a file, and return the file."""
        self.send("Page.setDownloadBehavior", behavior="allow", downloadPath=str(folder))
        self.events = []
        self.click(selector)
        while not any(e["state"] == "completed" for e in self.happened("Page.downloadProgress")):
            self.events.append(self._receive())
        return folder / self.happened("Page.downloadWillBegin")[0]["suggestedFilename"]

    def sheets(self, file):
        """Print on A4 with 2 cm margins, and return each sheet's text and its count of pictures."""
        if not shutil.which("pdftotext"):
            pytest.skip("no pdftotext on the PATH: install poppler-utils")
        margins = {f"margin{side}": 2 / 2.54 for side in ("Top", "Bottom", "Left", "Right")}
        pdf = self.send("Page.printToPDF", paperWidth=8.27, paperHeight=11.69, **margins)
        file.write_bytes(base64.b64decode(pdf["data"]))
        texts = subprocess.check_output(["pdftotext", "-raw", file, "-"], text=True).split("\f")[
            :-1
        ]
        listed = subprocess.check_output(["pdfimages", "-list", file], text=True).splitlines()[2:]
        pages = [
            int(n) for n, _, kind, x, y, *_ in map(str.split, listed) if is_picture(kind, x, y)
        ]
        return [(" ".join(text.split()), pages.count(n)) for n, text in enumerate(texts, start=1)]

    def screenshot(self, file, height=None):
        """The whole page as a PNG, or its top `height` pixels."""
        size = self.send("Page.getLayoutMetrics")["cssContentSize"]
        clip = {**size, "height": height or size["height"], "scale": 1}
        shot = self.send("Page.captureScreenshot", clip=clip, captureBeyondViewport=True)
        file.write_bytes(base64.b64decode(shot["data"]))

    def _place(self, selector, across):
        box = self.evaluate(
            f"""{{
                const element = document.querySelector({json.dumps(selector)});
                element.scrollIntoView({{block: "center"}});
                element.getBoundingClientRect().toJSON();
            }}"""
        )
        return box["x"] + across * box["width"], box["y"] + box["height"] / 2

    def _receive(self):
        while b"\0" not in self._unread:
            ready, _, _ = select.select([self._process.stdout], [], [], PATIENCE_S)
            chunk = ready and self._process.stdout.read(1 << 20)
            assert chunk, "Chromium stopped answering"
            self._unread += chunk
        message, _, self._unread = self._unread.partition(b"\0")
        return json.loads(message)
