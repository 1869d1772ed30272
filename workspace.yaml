load_from:
  - python_module:
      module_name: mos_pipeline.definitions
      location_name: mos_pipeline
