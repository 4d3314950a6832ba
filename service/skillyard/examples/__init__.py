"""Example skills, and made-up sales to try them on."""

from pathlib import Path

SKILLS = Path(__file__).with_name("skills")
SALES = Path(__file__).with_name("sales.csv")
