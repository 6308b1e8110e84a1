"""The labs' data tables and expected answers."""
