#!/bin/sh
# The Dockerfile's two steps. Nothing is installed into the base's own Python, which may be
# conda's, a virtual environment's, or a system one that forbids it (PEP 668).
set -eu
root=/opt/meshproof

fail() {
  echo "meshproof: $*" >&2
  exit 1
}

find_python() {
  if [ -n "${PYTHON:-}" ]; then
    set -- "$PYTHON"
  else
    set -- python python3 /opt/conda/bin/python /opt/venv/bin/python /opt/*/bin/python \
      /opt/conda/envs/*/bin/python /venv/bin/python /usr/local/bin/python3 /usr/bin/python3
  fi
  for candidate; do
    "$candidate" -c 'import importlib.util as u, sys
print(sys.executable) if u.find_spec("torch") else sys.exit(1)' 2>/dev/null && return
  done
  fail "the base image has no Python with torch. Choose another --base, or name it with --python."
}

check_versions() {
  "$python" - <<'END'
import sys
import torch

if sys.version_info < (3, 10) or tuple(map(int, torch.__version__.split(".")[:2])) < (2, 11):
    sys.exit(
        "meshproof: the base has Python %d.%d and torch %s. Python 3.10 and torch 2.11 are needed."
        % (sys.version_info[0], sys.version_info[1], torch.__version__)
    )
END
}

# Without these, NCCL cannot see InfiniBand or RoCE devices, and falls back to TCP in silence.
install_rdma_libraries() {
  for provider in /usr/lib/*/libibverbs/*.so /usr/lib64/libibverbs/*.so; do
    [ ! -e "$provider" ] || return 0
  done
  if apt-get -o Acquire::Retries=1 update >/dev/null 2>&1 &&
    DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
      libibverbs1 ibverbs-providers; then
    rm -rf /var/lib/apt/lists/*
  else
    echo "meshproof: warning: libibverbs1 and ibverbs-providers could not be installed," \
      "so NCCL will not use InfiniBand or RoCE from this image."
  fi
}

install_package() {
  set -- install --no-cache-dir --target "$root/dependencies" "$1"
  export PIP_CONSTRAINT='' PIP_ROOT_USER_ACTION=ignore PIP_DISABLE_PIP_VERSION_CHECK=1
  if "$python" -m pip --version >/dev/null 2>&1; then
    "$python" -m pip "$@"
  elif command -v uv >/dev/null; then
    uv pip "$@" --python "$python"
  else
    "$python" -m venv /tmp/pip-only && /tmp/pip-only/bin/python -m pip "$@" && rm -rf /tmp/pip-only
  fi
}

install_packages() {
  install_package 'pytest>=8.2' ||
    "$python" -c 'import pytest; assert pytest.version_tuple >= (8, 2)' 2>/dev/null ||
    fail "pytest could not be installed. The build needs a Python package index, or a base with pytest 8.2."
  "$python" -c 'import pynvml' 2>/dev/null || install_package nvidia-ml-py ||
    echo "meshproof: warning: nvidia-ml-py could not be installed," \
      "so this image cannot read the health counters of NVIDIA's GPUs."
  "$python" -c 'import junit_xml' 2>/dev/null || install_package junit-xml ||
    echo "meshproof: warning: junit-xml could not be installed," \
      "so a gate in this image writes only results.json, its logs and the lists of nodes."
  "$python" -c 'import prometheus_client' 2>/dev/null || install_package prometheus-client ||
    echo "meshproof: warning: prometheus-client could not be installed," \
      "so a gate in this image writes no metrics.prom."
}

# The root will be read-only, so every rank would compile at each start what is not compiled now.
compile_packages() {
  "$python" - "$root/dependencies" <<'END' >/dev/null || true
import compileall
import importlib.util as util
import sys
from pathlib import Path

specs = filter(None, map(util.find_spec, ("torch", "numpy", "sympy", "mpmath", "networkx")))
for folder in (*sys.argv[1:], *(Path(spec.origin).parent for spec in specs if spec.origin)):
    for file in map(str, Path(folder).rglob("*.py")):
        if not Path(util.cache_from_source(file)).exists():
            compileall.compile_file(file, quiet=2)
END
}

write_entry_points() {
  mkdir -p /usr/local/bin
  cat >/usr/local/bin/meshproof-node <<END
#!/bin/sh
module=meshproof.node.supervisor.main
if [ "\${1:-}" = gate ]; then
  shift
  module=meshproof.gate.main
  export MESHPROOF_CALLERS_PYTHONPATH="\${PYTHONPATH:-}"
fi
export PYTHONPATH="$root/dependencies\${PYTHONPATH:+:\$PYTHONPATH}"
exec "$python" $root/src/meshproof/node/boot.py "\$module" "\$@"
END
  chmod 755 /usr/local/bin/meshproof-node
  cat >/usr/local/bin/meshproof <<'END'
#!/bin/sh
case ${1:-} in gate) exec /usr/local/bin/meshproof-node "$@" ;; esac
echo "meshproof: this image has only the command gate. For the others, install the package." >&2
exit 2
END
  chmod 755 /usr/local/bin/meshproof
}

python=$(find_python)
case $1 in
  dependencies)
    check_versions
    install_rdma_libraries
    install_packages
    compile_packages
    ;;
  suite)
    write_entry_points
    "$python" -m compileall -q "$root/src"
    chmod -R a+rX "$root"
    ;;
esac
