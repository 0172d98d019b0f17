"""Shipped profiles and motor presets."""
