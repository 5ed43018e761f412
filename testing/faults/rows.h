// The table of docs/faults.md: how each planted pass is checked, and what the verdict must blame.
#ifndef TESTING_FAULTS_ROWS_H_
#define TESTING_FAULTS_ROWS_H_

namespace tandem::faults {

struct Row {
  // A letter marks a further form of a row's fault.
  const char* number;
  // Without "faults.".
  const char* pass;
  // The model and the flags.
  const char* setting;
  // `failed` if the ranks' communication does not match, which is found before anything runs.
  const char* verdict;
  const char* op;
};

// clang-format off
inline constexpr Row kRows[] = {
    {"1", "mean_of_means", "mlp:batch=5 --ranks 2", "different", "all_reduce"},
    {"1b", "mean_of_means", "mlp:batch=1 --ranks 2", "different", "all_reduce"},
    {"2", "first_size", "mlp:batch=5 --mesh pp=2", "failed", "exchange"},
    {"3", "bias_per_rank", "mlp --mesh tp=2", "different", "all_reduce"},
    {"4", "one_axis", "mlp --mesh a=2,b=2 --shard x=a+b,_ --shard labels=a+b", "different", "all_reduce"},
    {"5", "reduce_twice", "mlp --mesh tp=2", "different", "all_reduce"},
    {"6", "divide_total", "mlp --ranks 2 --micro-batches 2", "different", "scale"},
    {"7", "sample_weights", "gpt:layers=1,batch=3 --micro-batches 2", "different", "add"},
    {"8", "last_micro_batch", "mlp --ranks 2 --micro-batches 2", "different", "add"},
    {"9", "first_step_only", "mlp --ranks 2", "different", "select"},
    {"10", "mean_of_norms", "mlp --mesh tp=2 --optimizer adamw:max_grad_norm=0.5", "different", "all_reduce"},
    {"11", "replicas_in_norm", "mlp --mesh tp=2 --optimizer adamw:max_grad_norm=0.5", "different", "sqrt"},
    {"12", "scatter_copies", "gpt:micro_batches=1 --mesh dp=2,pp=2", "different", "all_gather"},
    {"13", "drop_stage_sum", "gpt:micro_batches=1 --mesh dp=2,pp=2", "different", "all_gather"},
    {"14", "mixed_bucket", "gpt:layers=1,sequence_parallel=true --mesh dp=2,tp=2", "different", "all_reduce"},
    {"15", "averaged_bucket", "mlp --ranks 2", "different", "all_reduce"},
    {"16", "scatter_axis", "gpt:layers=1,sequence_parallel=true --mesh tp=2", "different", "reshape"},
    {"17", "prefetch", "mlp:layers=3 --ranks 2 --base-pass shard_optimizer:stage=3", "different", "all_gather"},
    {"18", "host_gradient", "mlp --ranks 2 --device sim", "different", "reshape"},
    {"19", "unread_collective", "mlp --ranks 2", "failed", "all_reduce"},
    {"20", "lifted_receive", "mlp:micro_batches=1,optimizer=sgd --mesh pp=2", "failed", "recv"},
    {"21", "bucket_order", "mlp --ranks 2", "failed", "all_reduce"},
    {"22", "unused_weight", "mlp:batch=1 --ranks 2", "failed", "all_reduce"},
    {"23", "pruned_startup", "mlp --ranks 2", "failed", "broadcast"},
    // With seed 1, this scale overflows the weights' gradients on one of the two ranks.
    {"24", "local_overflow", "mlp --mesh tp=2 --base-pass amp:dtype=f16,init_scale=444000", "different", "opaque"},
    {"25", "both_send", "mlp --mesh pp=2", "failed", "send"},
    {"26", "counts_differ", "mlp --ranks 2", "failed", "all_reduce"},
    {"27", "live_alias", "mlp --ranks 2", "different", "add"},
    {"28", "two_streams", "mlp --ranks 2 --device sim", "different", "all_reduce"},
    {"29", "pruned_edge", "mlp --device sim", "different", "add"},
    {"30", "new_mask", "mlp:dropout=0.1 --ranks 2", "different", "mul"},
    {"31", "shared_masks", "gpt:layers=1,dropout=0.1 --mesh dp=2,tp=2", "different", "mul"},
    {"31b", "private_masks", "gpt:layers=1,dropout=0.1 --mesh dp=2,tp=2", "different", "mul"},
    {"32", "wrong_expert", "llama:experts=4,layers=1,width=16,vocabulary=32 --mesh ep=2", "different", "select"},
    {"32b", "router_kernel", "llama:experts=4,layers=1,width=16,vocabulary=32 --mesh ep=2", "different", "faults.choose"},
    {"32c", "coarse_router", "llama:experts=4,layers=1,width=16,vocabulary=32 --mesh ep=2", "different", "top_k"},
    {"33", "stale_lse", "llama:layers=1 --mesh cp=2", "different", "add"},
    {"34", "weights_twice", "mlp:micro_batches=4,schedule=zero_bubble --mesh pp=2", "different", "add"},
};
// clang-format on

}  // namespace tandem::faults

#endif  // TESTING_FAULTS_ROWS_H_
