"""Card templates (Jinja), installed as `acros.model_cards`."""
