target_sources(gdnkit_objects PRIVATE
  binder.cpp call.cpp compact.cpp config.cpp dispatch.cpp error.cpp indices.cpp journal_index.cpp
  operations.cpp overlap.cpp padding.cpp plan.cpp presence.cpp sizes.cpp slots.cpp structs.cpp
  threads/shares.cpp tuning.cpp view.cpp workspace.cpp)
set_source_files_properties(structs.cpp TARGET_DIRECTORY gdnkit_objects
  PROPERTIES COMPILE_DEFINITIONS GDN_VERSION_TEXT="${PROJECT_VERSION}")
