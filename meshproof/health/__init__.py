"""What drivers say of a node's GPUs and RDMA ports, and the rules for it. Nothing loads torch."""

from pathlib import Path

ROOT = Path("/")  # under which /sys, /dev and /proc are read
