"""The values of a job on which a finding can rest, and which netdiag may only have inferred."""

SIZE, ENDPOINT, PORT, FRAMEWORK = "size", "endpoint", "port", "framework"
ADDRESS = "address"  # the variables by which the framework chooses its own
HOST = "host"  # its name and files, which a container can replace

OF_THE_MEETING = (SIZE, ENDPOINT, PORT)
OF_THE_ADDRESSES = (SIZE, FRAMEWORK, ADDRESS, HOST)
