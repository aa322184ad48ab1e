"""`knowngood wheels`: from green cells to wheels in package indexes. `publishing` has the flow."""
