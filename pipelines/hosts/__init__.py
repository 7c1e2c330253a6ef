"""Hosts: each is a source of MRD messages for the one chain."""
