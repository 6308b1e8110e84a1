"""The matched-guise experiments: traits, occupations and decisions."""
