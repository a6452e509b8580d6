"""The page at `/`: a form built from the served models' own variables, and the risks that its answers give."""
