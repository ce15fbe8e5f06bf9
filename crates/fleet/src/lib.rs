//! Chooses clusters for a Placement and publishes PlacementDecisions.
