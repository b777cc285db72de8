"""What `--checks` sends to a container, and what the container makes of it."""

import base64
import io
import os
import tarfile
import tempfile

import pytest

from meshproof.core.errors import UsageError
from meshproof.launchers import checks_archive
from meshproof.launchers.image.context import as_tar
from meshproof.launchers.kubernetes import kinds
from meshproof.launchers.kubernetes.pod import Request, container_of
from meshproof.node.supervisor import checks_archive as on_node
from meshproof.node.supervisor import options
from tests.settings import load


def pack(settings):
    return checks_archive.pack(settings.cases.checks, settings.output.out)


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def packed(*paths, **more):
    made = pack(load({"checks": paths, **more}))
    with tarfile.open(fileobj=io.BytesIO(made.archive)) as archive:
        return sorted(archive.getnames())


def test_a_folder_goes_whole_but_for_what_is_hidden_installed_or_cached(tmp_path):
    kept = ["conftest.py", "data/model.json", "deep/test_b.py", "test_a.py"]
    left = [".env", ".git/config", "__pycache__/a.txt", "a.pyc", "env/pyvenv.cfg", "env/lib/a.py"]
    left += ["conda/conda-meta/history", "cache/CACHEDIR.TAG", "results/results.json"]
    write(tmp_path / "mine", dict.fromkeys([*kept, *left, "../beside.py"], ""))
    (tmp_path / "mine/deep/loop").symlink_to(tmp_path / "mine")
    (tmp_path / "mine/dangling").symlink_to(tmp_path / "nothing")
    (tmp_path / "mine/z.py").symlink_to(tmp_path / "beside.py")
    os.mkfifo(tmp_path / "mine/pipe")
    found = packed(tmp_path / "mine", out=tmp_path / "mine/results")
    assert found == [f"mine/{name}" for name in (*kept, "z.py")]


def test_a_file_takes_its_conftest_and_what_they_import_and_nothing_else(tmp_path):
    needed = {
        "test_a.py": "import os, first\ndef test():\n    from models.small import net\n",
        "first.py": "from . import second\nimport test_a",
        "second.py": "not python at all (",
        "models/small.py": "",
        "models/small.json": "",
        "conftest.py": "pytest_plugins = ['fixtures']",
        "fixtures.py": "",
    }
    write(tmp_path / "mine", needed | dict.fromkeys(["test_b.py", "id_rsa", "os/disk.img"], ""))
    assert packed(tmp_path / "mine/test_a.py") == sorted(f"mine/{name}" for name in needed)


def test_the_container_finds_each_path_under_its_own_name(tmp_path, monkeypatch):
    write(tmp_path, {"a/suite/test_x.py": "one", "b/suite/test_x.py": "two \u00e9"})
    made = pack(load({"checks": [tmp_path / "a/suite", tmp_path / "b/suite/test_x.py"]}))
    (tmp_path / "archive").write_bytes(made.archive)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "container"))
    on_node.unpack(tmp_path / "archive")
    folder, file = on_node.located(options.parse(made.arguments, {})).checks
    assert (tmp_path / folder / "test_x.py").read_text() == "one"
    assert (tmp_path / file).read_text() == "two \u00e9"
    assert file.startswith(str(tmp_path / "container"))
    assert file.endswith("/suite/test_x.py")


@pytest.mark.parametrize("content", [b"no archive", as_tar({"../outside.py": b""})], ids=["a", "b"])
def test_an_archive_that_is_not_ours_is_refused(content, tmp_path, monkeypatch):
    (tmp_path / "archive").write_bytes(content)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with pytest.raises(UsageError, match="could not unpack"):
        on_node.unpack(tmp_path / "archive")
    assert not (tmp_path / "outside.py").exists()


@pytest.mark.parametrize("kind", kinds.KINDS)
def test_on_kubernetes_they_are_a_configmap_that_the_pods_mount(kind, tmp_path):
    write(tmp_path, {"test_a.py": "# compresses well\n" * 200_000})
    request = Request.of(load({"on": "k8s", "image": "i", "kind": kind, "checks": [tmp_path]}), "r")
    *_, made = kinds.manifests(request)
    spec = kinds.pod_template(request)["spec"]
    (volume,) = (each for each in spec["volumes"] if each.get("configMap") == {"name": "r"})
    ((key, content),) = made["binaryData"].items()
    container = container_of(spec)
    (mount,) = (each for each in container["volumeMounts"] if each["name"] == volume["name"])
    assert (made["kind"], made["metadata"]["name"]) == ("ConfigMap", "r")
    assert base64.b64decode(content) == request.checks.archive
    assert f"--shipped={mount['mountPath']}/{key}" in container["args"]
    assert [a for a in container["args"] if "--checks" in a] == [f"--checks={tmp_path.name}"]


@pytest.mark.parametrize(
    ("content", "size", "words"),
    [(os.urandom(1 << 20), 1 << 20, "ConfigMap.* 1024 KiB"), (b"", 1 << 40, "over 64 MiB")],
    ids=["for a ConfigMap", "to be read at all"],
)
def test_too_much_is_refused_with_the_largest_file(content, size, words, tmp_path):
    write(tmp_path, {"test_a.py": ""})
    (tmp_path / "weights.bin").write_bytes(content)
    os.truncate(tmp_path / "weights.bin", size)
    with pytest.raises(UsageError, match=f"{words}.*files are {tmp_path}/weights.bin"):
        Request.of(load({"on": "k8s", "image": "i", "checks": [tmp_path]}), "r")


def test_an_empty_folder_is_refused_before_anything_starts(tmp_path):
    with pytest.raises(UsageError, match="holds no check"):
        packed(tmp_path)
