/* Usage: mpi_all_reduce SAMPLES SECONDS_A_SAMPLE BYTES...
 * Times an in-place float32 sum over two ranks. Prints a line for each sample: the bytes, and the seconds of one sum.
 */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

/* The seconds of one sum, as the slower rank sees it. */
static double Time(float* elements, int count, long repeats) {
  MPI_Barrier(MPI_COMM_WORLD);
  const double start = MPI_Wtime();
  for (long i = 0; i < repeats; ++i) MPI_Allreduce(MPI_IN_PLACE, elements, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
  double seconds = (MPI_Wtime() - start) / (double)repeats;
  MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
  return seconds;
}

static void Fail(const char* reason) {
  fprintf(stderr, "%s\n", reason);
  MPI_Abort(MPI_COMM_WORLD, 1);
}

int main(int argc, char** argv) {
  int rank = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  for (int argument = 3; argument < argc; ++argument) {
    const int count = atoi(argv[argument]) / (int)sizeof(float);
    float* elements = malloc(count * sizeof(float));
    if (elements == NULL) Fail("out of memory");
    for (int i = 0; i < count; ++i) elements[i] = (float)((rank + 1) * (i % 1021));
    Time(elements, count, 1);
    /* Zeros follow, so that repeated sums stay finite. */
    for (int i = 0; i < count; ++i) {
      if (elements[i] != (float)(3 * (i % 1021))) Fail("the sum is wrong");
      elements[i] = 0;
    }
    long repeats = 1;
    while (Time(elements, count, repeats) * (double)repeats < atof(argv[2]) / 2) repeats *= 2;
    for (int sample = 0; sample < atoi(argv[1]); ++sample) {
      const double seconds = Time(elements, count, repeats);
      if (rank == 0) printf("%s %g\n", argv[argument], seconds);
    }
    free(elements);
  }
  MPI_Finalize();
  return 0;
}
