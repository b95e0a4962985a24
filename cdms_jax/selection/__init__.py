"""From table to table: derived columns, physics checks, gain correction and cuts."""
