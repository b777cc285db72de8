"""Kubeconfigs that do not work, and servers that do not answer."""

import json
import os
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from meshproof.core.errors import LaunchError, UsageError
from meshproof.launchers.interface import Outage, QuotaFull
from meshproof.launchers.kubernetes import credentials, plugin
from meshproof.launchers.kubernetes.cluster import ApiError, Cluster
from meshproof.launchers.kubernetes.resources import JOBS, NODES, PODS
from tests.support import meshproof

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
        ({"exec": PLUGIN | {"args": ["-c", "echo hunter2"]}}, None, "x", "neither a token nor"),
        (
            {
                "exec": PLUGIN
                | {"args": ["-c", 'echo "$0 is wrong" >&2; exit 1', "--secret=hunter2"]}
            },
            None,
            "x",
            "code 1: --secret=.hidden. is wrong",
        ),
        ({"exec": PLUGIN | {"args": ["-c", "exec sleep 300"]}}, None, "x", "no answer in 2 s"),
        ({"token": "t"}, {"proxy-url": "http://me:hunter2@host"}, "x", "server"),
        ({"token": "hunter2\nhunter2"}, None, "x", "line break"),
        ({"token": "hunter2"}, {"insecure-skip-tls-verify": True}, "x", "names no server"),
        ({"token": "hunter2"}, None, "other", "other"),
        ({"token": "hunter2", "as-groups": ["a"]}, None, "x", "names no user with `as`"),
        ({"token": "hunter2", "as": "me", "as-groups": "a"}, None, "x", "must be lists"),
        ({"token": "hunter2", "as": "me\nHost: b"}, None, "x", "line break"),
        ({"token": "hunter2"}, None, None, "current-context"),
    ],
)
def test_what_is_wrong_with_a_kubeconfig_is_named(
    kubeconfig, user, cluster, context, words, monkeypatch
):
    monkeypatch.setattr(plugin, "_SECONDS", 2 if "no answer" in words else 60)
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


def test_a_misspelt_entry_is_not_quoted(kubeconfig):
    kubeconfig({}, users=[{"name": "u", "usr": {"token": "hunter2"}}])
    with pytest.raises(UsageError, match="Expected key user") as refusal:
        Cluster("x", None)
    assert "hunter2" not in str(refusal.value)


def test_a_plugin_beside_the_kubeconfig_is_told_of_the_cluster(kubeconfig, tmp_path):
    answer = json.dumps({"status": {"token": "%s"}})
    script = f"""case $KUBERNETES_EXEC_INFO in *'"server"'*) printf '{answer}' "$WHO"; esac"""
    (tmp_path / "login").write_text(f"#!/bin/sh\n{script}")
    (tmp_path / "login").chmod(0o755)
    wanted = {"command": "./login", "env": [{"name": "WHO", "value": "me"}]}
    kubeconfig({"exec": PLUGIN | wanted | {"provideClusterInfo": True}})
    assert credentials.load("x").headers == {"authorization": "Bearer me"}


def test_of_several_kubeconfigs_the_first_names_the_current_context(kubeconfig, tmp_path):
    kubeconfig({"token": "t"}, **{"current-context": "x"})
    other = {"name": "y", "context": {"cluster": "c", "user": "u", "namespace": "production"}}
    (tmp_path / "later").write_text(json.dumps({"contexts": [other], "current-context": "y"}))
    os.environ["KUBECONFIG"] += f"{os.pathsep}{tmp_path / 'later'}"
    assert Cluster(None, None).namespace == "ml"


@pytest.fixture
def answers(kubeconfig):
    """A stand-in server gives these in turn, and then refuses with the request's own headers."""
    waiting = []

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            code, body = waiting.pop(0) if waiting else (400, {"message": str(self.headers)})
            self.send_response(code)
            self.end_headers()
            form = self.headers["Content-Type"]
            self.wfile.write(json.dumps({"kind": "Any", "sent as": form, **body}).encode())

        do_GET = do_POST = do_PATCH = answer

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        kubeconfig({"token": "hunter2"}, {"server": f"http://127.0.0.1:{server.server_port}"})
        yield waiting
        server.shutdown()


def test_a_create_is_sent_again_after_contention_and_not_after_a_refusal(answers):
    cluster, job = Cluster("x", None), {"kind": "Job"}
    answers += [(409, {"reason": "Conflict", "message": "on resourcequotas"}), (201, {"made": 1})]
    assert cluster.create(JOBS, job)[0]["made"]
    answers += [(409, {"reason": "AlreadyExists", "message": "already exists"})]
    with pytest.raises(LaunchError, match="already exists"):
        cluster.create(JOBS, job)
    answers += [(403, {"message": "exceeded quota: small"})]
    with pytest.raises(QuotaFull):
        cluster.create(JOBS, job)


def test_a_patch_is_a_merge_patch(answers):
    answers += [(200, {})]
    assert Cluster("x", None).patch(NODES, "a", {})["sent as"] == "application/merge-patch+json"


def test_a_password_in_the_servers_address_is_not_shown(kubeconfig, mute_server):
    kubeconfig({}, {"server": mute_server.replace("://", "://me:hunter2@")})
    with pytest.raises(Outage, match=r"me:.hidden.@127") as refusal:
        Cluster("x", None).items(PODS, patience=0.5)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.usefixtures("answers")
def test_a_token_that_the_server_quotes_is_in_no_report_or_log(tmp_path):
    ran = meshproof("run", "--on=k8s", "--image=i", "--context=x", folder=tmp_path)
    assert "Bearer [hidden]" in ran.results["reason"]
    written = [file.read_text() for file in ran.out.rglob("*") if file.is_file()]
    assert "hunter2" not in "".join([ran.output, *written])


@pytest.mark.usefixtures("answers")
def test_the_server_is_told_whom_the_kubeconfig_impersonates(tmp_path):
    config = json.loads((tmp_path / "config").read_text())
    others = {"as-uid": "7", "as-groups": ["a", "b"], "as-user-extra": {"a.io/scope": ["read"]}}
    config["users"][0]["user"] |= {"as": "viewer", **others}
    (tmp_path / "config").write_text(json.dumps(config))
    with pytest.raises(ApiError) as quoted:
        Cluster("x", None).items(PODS)
    sent = [line for line in quoted.value.why.splitlines() if line.startswith("Impersonate")]
    assert [line.removeprefix("Impersonate-") for line in sent] == [
        *("User: viewer", "Uid: 7", "Group: a", "Group: b", "Extra-a.io%2Fscope: read")
    ]


@pytest.mark.parametrize(("expiry", "renewed"), [("2001", True), ("2999", False)])
def test_a_plugins_token_and_certificate_hold_together_until_they_expire(
    kubeconfig, tmp_path, expiry, renewed
):
    def answer(token):
        status = {"token": token, "clientCertificateData": "cert", "clientKeyData": "key"}
        status["expirationTimestamp"] = f"{expiry}-01-01T00:00:00Z"
        (tmp_path / "answer").write_text(json.dumps({"status": status}))

    wanted = PLUGIN | {"command": "cat", "args": [str(tmp_path / "answer")]}
    kubeconfig({"exec": wanted}, {"server": "https://127.0.0.1:1"})  # and never called
    answer("first")
    login = credentials.Login("x")
    assert Path(login.access.pool.connection_pool_kw["cert_file"]).read_text() == "cert"
    answer("second")
    assert login.current().headers == {
        "authorization": f"Bearer {'second' if renewed else 'first'}"
    }
