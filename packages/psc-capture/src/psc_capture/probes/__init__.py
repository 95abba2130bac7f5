"""The interventions of the probes. Each writes a store, which is then decoded like any other."""
