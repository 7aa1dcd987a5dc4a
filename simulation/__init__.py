"""Running an agent against an environment: the protocol, and the two drivers."""
