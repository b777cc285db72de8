"""Kubeconfigs that do not work, and servers that do not answer."""

import json
import socket

import pytest

from meshproof.errors import UsageError
from meshproof.launch import Outage
from meshproof.launch.kubernetes.cluster import Cluster
from meshproof.launch.kubernetes.resources import PODS

PLUGIN = {"apiVersion": "client.authentication.k8s.io/v1", "command": "sh"}


@pytest.fixture
def mute_server():
    """Takes connections, and never answers."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"


@pytest.fixture
def kubeconfig(tmp_path, monkeypatch, mute_server):
    def write(user, cluster=None, **more):
        config = {
            "clusters": [{"name": "c", "cluster": cluster or {"server": mute_server}}],
            "users": [{"name": "u", "user": user}],
            "contexts": [
                {"name": "x", "context": {"cluster": "c", "user": "u", "namespace": "ml"}}
            ],
        }
        (tmp_path / "config").write_text(json.dumps(config | more))
        monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))

    return write


@pytest.mark.parametrize(
    ("user", "cluster", "context", "words"),
    [
        (
            {"exec": PLUGIN | {"args": ["-c", "echo log in >&2; exit 1"]}},
            None,
            "x",
            "plugin.*log in",
        ),
        ({"exec": PLUGIN | {"command": "no-such-plugin"}}, None, "x", "plugin.*no-such-plugin"),
        ({"token": "hunter2\nhunter2"}, None, "x", "line break"),
        ({"token": "hunter2"}, {"insecure-skip-tls-verify": True}, "x", "names no server"),
        ({"token": "hunter2"}, None, "other", "other"),
        ({"token": "hunter2"}, None, None, "current-context"),
    ],
)
def test_what_is_wrong_with_a_kubeconfig_is_named(kubeconfig, user, cluster, context, words):
    kubeconfig(user, cluster)
    with pytest.raises(UsageError, match=words) as refusal:
        Cluster(context, None)
    assert "hunter2" not in str(refusal.value)


def test_a_named_context_needs_no_current_one_and_brings_its_namespace(kubeconfig):
    kubeconfig({"token": "t"})
    assert (Cluster("x", None).namespace, Cluster("x", "other").namespace) == ("ml", "other")


def test_a_call_to_a_mute_server_ends(kubeconfig, mute_server):
    kubeconfig({"token": "t"})
    with pytest.raises(
        Outage, match=f"could not list pods: no answer from {mute_server}.*timed out"
    ):
        Cluster("x", None).items(PODS, patience=0.5)
