"""The elicited space: define features, rate texts, select a set, and model scores in it."""
