"""From table to table: clock alignment, gain correction and cuts."""
