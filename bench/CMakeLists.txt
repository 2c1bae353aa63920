function(again_bench name)
  add_executable(bench_${name} ${name}.c)
  target_link_libraries(bench_${name} PRIVATE again ${ARGN})
endfunction()

find_package(Threads REQUIRED)
again_bench(call Threads::Threads)
again_bench(request again-curl)
again_bench(keys again-keys-sqlite again-keys-postgres)
