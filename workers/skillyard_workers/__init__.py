"""What runs beside the service: runtimes, the guest and the egress proxy."""
