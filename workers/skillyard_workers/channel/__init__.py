"""The host's side of the guest protocol. Whatever arrives from a guest is untrusted: bounded and validated here."""
