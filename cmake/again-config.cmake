include(${CMAKE_CURRENT_LIST_DIR}/again-targets.cmake)
