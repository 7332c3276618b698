"""The constructions of Paleka and Sanyal, and the noise bounds on made-up and real data."""
