"""Kokkodis and Ipeirotis's models: a filter for each category, and transfer between them."""
