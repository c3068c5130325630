// The header as C99: prints the release, a few keys in order, and a refusal.
#include <stdio.h>
#include <voxelops.h>

int main(void) {
  int32_t keys[] = {7, 2, 5};
  const voxelops_context context = {.struct_size = sizeof context};
  voxelops_sort_keys_args args = {
      .struct_size = sizeof args,
      .keys = {.data = keys, .dtype = VOXELOPS_INT32, .rank = 1, .shape = {3}},
      .mask = -1};
  voxelops_sort_keys_results results = {.struct_size = sizeof results};
  if (voxelops_sort_keys(&context, &args, &results)) return 1;
  const int32_t* sorted = results.sorted.data;
  printf("%s\n%d %d %d\n", voxelops_version(), sorted[0], sorted[1], sorted[2]);
  voxelops_release_results(&context, &results);

  args.keys.rank = 2;
  if (voxelops_sort_keys(&context, &args, &results) != VOXELOPS_BAD_VALUE) return 1;
  puts(voxelops_message());
  return 0;
}
