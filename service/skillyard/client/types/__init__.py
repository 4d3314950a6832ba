"""What the client returns. Times are Unix seconds.

These are not the server's own structs, because a client must also read older and newer servers: a status is any
string, and a field that release 0.1 did not send has a default.
"""
