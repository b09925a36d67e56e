"""Hosts, the mesh, sharding rules, chips, and the choices that depend on the platform."""
