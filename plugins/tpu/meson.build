plugin_recipes += {}
