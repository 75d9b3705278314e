"""How an HTTP/2 connection begins (RFC 9113, section 3.4). A gRPC server speaks first."""

CLIENT_PREFACE = b"PRI * HTTP/2.0"
SETTINGS_FRAME, BYTES_OF_A_SETTING = 4, 6


def is_server(greeting: bytes) -> bool:
    """By the first four bytes: a small length in three, and the type of the frame."""
    is_settings = len(greeting) >= 4 and greeting[:2] == bytes(2) and greeting[3] == SETTINGS_FRAME
    return is_settings and greeting[2] % BYTES_OF_A_SETTING == 0


def is_client(opening: bytes) -> bool:
    return len(opening) >= 4 and CLIENT_PREFACE.startswith(opening)
