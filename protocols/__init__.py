"""Protocol, axis and claim files. Data only; this file makes them a package resource."""
