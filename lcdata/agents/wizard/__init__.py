"""The code behind the Wizard: a model says what is wanted, and these modules build files that load."""
