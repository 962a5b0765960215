"""The parts of tools/compare-speed."""
