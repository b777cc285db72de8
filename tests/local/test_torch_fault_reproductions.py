import os
import re
import socket
import subprocess
import sys

from tests.support import ROOT


def test_the_reproductions_print_what_the_page_says(tmp_path):
    page = (ROOT / "docs/reference/torch-faults.md").read_text()
    script = "\n".join(re.findall(r"```python\n(.*?)```", page, re.S))
    (tmp_path / "faults.py").write_text(f"{script}\ntorch.distributed.destroy_process_group()\n")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=4"]
    loopback = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    ran = subprocess.run(
        [*torchrun, *loopback, "faults.py"],
        cwd=tmp_path,
        env={**os.environ, "GLOO_SOCKET_IFNAME": socket.if_indextoname(1)},
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert ran.stdout.splitlines() == re.findall(r"^# (.*)", script, re.M), ran.stderr
