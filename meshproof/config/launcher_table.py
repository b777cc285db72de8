"""What `--on` chooses from. A new launcher is a file in `launch/`, and a row here."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Choice:
    """Code is named, and imported when used: the Kubernetes client is slow to load."""

    launcher: str  # a `launch.Launcher`
    options: tuple[str, ...] = ()  # those that only some launchers take. The others refuse them.
    leftovers: str = ""  # for `cleanup`: gives a list of `launch.Leftover` from `(settings, run)`


LAUNCHERS = {
    "local": Choice("meshproof.launchers.local:LocalLauncher"),
    "docker": Choice(
        "meshproof.launchers.docker.launcher:DockerLauncher",
        options=("image", "base"),
        leftovers="meshproof.launchers.docker.containers:leftovers",
    ),
    "k8s": Choice(
        "meshproof.launchers.kubernetes.launcher:KubernetesLauncher",
        options=(
            *("image", "namespace", "context", "kind", "skip_preflight", "detach", "keep"),
            *("node", "selector", "tolerate", "queue", "queue_timeout", "priority_class"),
            *("accelerator", "resource", "annotation", "host_network", "runtime_class"),
            *("service_account", "pull_secret", "env_from_secret", "pod_patch", "lock_memory"),
        ),
        leftovers="meshproof.launchers.kubernetes.runs:leftovers",
    ),
}


def taking(option: str) -> list[str]:
    """An option that no row names is every launcher's."""
    return [name for name, each in LAUNCHERS.items() if option in each.options] or [*LAUNCHERS]
