// An operator's two phases: the first checks and makes an executor, and the second queues it once.

struct aclOpExecutor {
    std::string name;
    uint64_t workspace_bytes = 0;
    bool is_repeatable = false;
    std::vector<Bytes> read, written;
    std::function<void()> run;

    aclTensor input(const aclTensor* handle, aclFormat format = FORMAT_ND) { return note(handle, format, read); }
    aclTensor output(const aclTensor* handle) { return note(handle, FORMAT_ND, written); }

    aclTensor note(const aclTensor* handle, aclFormat format, std::vector<Bytes>& uses) {
        const aclTensor& tensor = live(handle);
        REQUIRE(tensor.format == format);
        uses.push_back(tensor.bytes());
        // The real sizes are unknown. These vary with the shapes, and are sometimes zero.
        if (!tensor.is_contiguous() || tensor.rank() > 2) workspace_bytes += 64 + tensor.count() / 16;
        return tensor;
    }
};

enum Chips { BOTH, ONLY_910B };

static aclnnStatus prepare(const char* function, Chips chips, uint64_t* workspaceSize, aclOpExecutor** executor,
                           const std::function<void(aclOpExecutor&)>& plan) {
    return guarded(function, [&] {
        context();
        if (chips == ONLY_910B && IS_310P) throw Refusal{WRONG_CHIP, "another chip"};
        aclOpExecutor op{function};
        plan(op);
        for (Bytes& out : op.written) {
            for (Bytes in : op.read) TRUST(!out.meets(in), "no output overlaps an input");
            for (Bytes& other : op.written) TRUST(&out == &other || !out.meets(other), "no outputs overlap");
        }
        *workspaceSize = op.workspace_bytes;
        *executor = adopt(new aclOpExecutor(op));
    });
}

static aclnnStatus execute(const char* function, void* workspace, uint64_t workspaceSize, aclOpExecutor* executor,
                           aclrtStream stream) {
    // The executor is spent even if the call is to fail.
    aclOpExecutor op;
    guarded("operators", [&] {
        current_function = function;
        op = live(executor);
        discard(executor);
    });
    return guarded(function, [&] {
        TRUST(op.name == function + std::string("GetWorkspaceSize"), "the executor is this operator's");
        TRUST(workspaceSize >= op.workspace_bytes, "the workspace is large enough");
        Task task{function, op.read, op.run};
        task.uses.insert(task.uses.end(), op.written.begin(), op.written.end());
        if (op.workspace_bytes) {
            Bytes scratch = allocated(workspace, workspaceSize, false);
            for (Bytes used : task.uses) TRUST(!used.meets(scratch), "the workspace overlaps no tensor");
            task.uses.push_back(scratch);
        }
        enqueue(stream, std::move(task));
    });
}

// Defines both functions of an operator. The body that follows checks the arguments, and sets `op.run`.
#define LIST(...) __VA_ARGS__
#define OPERATOR(name, chips, parameters, arguments)                                                                 \
    static void plan##name(aclOpExecutor& op, LIST parameters);                                                      \
    EXPORT aclnnStatus aclnn##name##GetWorkspaceSize(LIST parameters, uint64_t* size, aclOpExecutor** executor) {    \
        return prepare(__func__, chips, size, executor, [&](aclOpExecutor& op) { plan##name(op, LIST arguments); }); \
    }                                                                                                                \
    EXPORT aclnnStatus aclnn##name(void* workspace, uint64_t size, aclOpExecutor* executor, aclrtStream stream) {    \
        return execute(__func__, workspace, size, executor, stream);                                                 \
    }                                                                                                                \
    static void plan##name(aclOpExecutor& op, LIST parameters)

using In = const aclTensor*;
using Out = aclTensor*;
using Number = const aclScalar*;

EXPORT aclnnStatus aclSetAclOpExecutorRepeatable(aclOpExecutor* executor) {
    return guarded(__func__, [&] {
        live(executor);
        executor->is_repeatable = true;
    });
}

EXPORT aclnnStatus aclDestroyAclOpExecutor(aclOpExecutor* executor) {
    return guarded(__func__, [&] {
        TRUST(live(executor).is_repeatable, "only a repeatable executor is destroyed");
        discard(executor);
    });
}
