"""The values of a job on which a finding can rest, and which netdiag may only have inferred."""

SIZE = "size"
ENDPOINT = "endpoint"
PORT = "port"
RANK = "rank"
FRAMEWORK = "framework"
# This stands for the variables by which the framework chooses its address.
ADDRESS = "address"
# This stands for the variables by which the framework chooses between sockets and RDMA.
TRANSPORT = "transport"
# This stands for the host's name and files, which a container can replace.
HOST = "host"

OF_THE_MEETING = (SIZE, ENDPOINT, PORT)
OF_THE_ADDRESSES = (SIZE, FRAMEWORK, ADDRESS, HOST)
