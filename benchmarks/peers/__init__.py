"""Reverie beside other tools."""
