"""A page as headless Chromium lays it out."""

import json
import os
import re
import subprocess
from html import unescape

from tests.processes import DEADLINE, program_named

# The report allows no script of its own, so it is measured from a page around it.
AROUND = """<iframe src="%s" style="width: 1100px; height: 3000px; border: 0" onload="
const page = this.contentDocument, box = node => node.getBoundingClientRect(), found = {};
for (const selector of %s)
  found[selector] = [...page.querySelectorAll(selector)].map(node => [node.textContent, box(node).width]);
found.overflow = page.documentElement.scrollWidth - page.documentElement.clientWidth;
found.seconds = [...page.querySelectorAll('audio')].map(node => node.duration);
document.body.textContent = JSON.stringify(found)"></iframe>"""


def chromium(folder, *words):
    quiet = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
    flags = [f"--{name}" for name in quiet.split()] + ["--no-sandbox"] * (os.geteuid() == 0)
    offline = ["--disable-sync", "--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={folder}/browser"]
    command = [program_named("chromium"), *flags, *offline, *words]
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=DEADLINE).stdout


def laid_out(page, folder, *selectors):
    """The text and width of all that each selector finds, and the `seconds` of each sound that it has loaded."""
    (around := folder / "around.html").write_text(AROUND % (page.as_uri(), list(selectors)))
    dom = chromium(folder, "--allow-file-access-from-files", "--dump-dom", around.as_uri())
    return json.loads(unescape(re.search(r"<body>(.*)</body>", dom, re.DOTALL)[1]))
