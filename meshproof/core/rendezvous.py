"""Where a world's nodes meet, and the secret by which they know each other."""

TOKEN_VARIABLE = "MESHPROOF_TOKEN"
USUAL_PORT = 29500  # as torchrun has it
# For hosts that other jobs share: below the usual one, NodePorts and outgoing connections.
HOST_PORTS = range(20000, 29000)


def host_port(number: int) -> int:
    return HOST_PORTS[number % len(HOST_PORTS)]
