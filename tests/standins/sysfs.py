"""A stand-in for the RDMA ports of /sys and /dev, in a folder."""

IB = {"state": "4: ACTIVE", "rate": "400 Gb/sec (4X NDR)", "link_layer": "InfiniBand"}
ROCE = {**IB, "link_layer": "Ethernet"}
FRONT = {**ROCE, "rate": "100 Gb/sec (2X HDR)"}
EFA = {**IB, "rate": "100 Gb/sec (4X EDR)", "link_layer": "Unknown"}
DOWN = {**IB, "state": "1: DOWN", "rate": "10 Gb/sec (4X SDR)", "phys_state": "2: Polling"}

_COUNTERS = {
    "counters": "link_downed excessive_buffer_overrun_errors local_link_integrity_errors "
    "symbol_error port_xmit_discards",
    "hw_counters": "rnr_nak_retry_err",
}
_FOLDERS = {name: f"{folder}/" for folder, names in _COUNTERS.items() for name in names.split()}


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")


def add_ports(root, ports, given=True):
    """Adapters mlx5_0, mlx5_1 and so on, each with one port. `given` ones can be opened."""
    first = len(list(root.glob("sys/class/infiniband/*")))
    for number, port in enumerate(ports, first):
        set_port(root, number, **(dict.fromkeys(_FOLDERS, 0) | port))
        write(root, {f"sys/class/infiniband_verbs/uverbs{number}/ibdev": f"mlx5_{number}"})
        write(root, {f"dev/infiniband/uverbs{number}": ""} if given else {})


def set_port(root, number, **values):
    port = root / f"sys/class/infiniband/mlx5_{number}/ports/1"
    write(port, {_FOLDERS.get(name, "") + name: text for name, text in values.items()})
