"""The bus: how browsers, terminals and scripts watch and command a run."""
