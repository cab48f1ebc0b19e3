"""An unruly planner, client and service, played against an oracle of the intended payments."""
