"""Certificates, signatures and sealed messages."""
