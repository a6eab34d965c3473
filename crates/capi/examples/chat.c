// Streams a model's answer to a question, perhaps about an image. With no arguments, it lists the devices.
//
//     cc chat.c $(pkg-config --cflags --libs brisq) -o chat
//     ./chat MODEL QUESTION [IMAGE [MMPROJ]]

#include <brisq.h>
#include <stdio.h>
#include <stdlib.h>

static void check(brisq_status status) {
    if (status != BRISQ_OK) {
        fprintf(stderr, "error: %s\n", brisq_last_error());
        exit(1);
    }
}

static void print_notice(uint32_t level, const char *message, void *file) {
    fprintf(file, "%s: %s\n", level == 1 ? "error" : "note", message);
}

static void list_devices(void) {
    brisq_devices *devices;
    const brisq_device *device;
    check(brisq_devices_list(NULL, &devices));
    for (size_t i = 0; (device = brisq_devices_get(devices, i)); i++) printf("%s: %s\n", device->id, device->name);
    brisq_devices_free(devices);
}

static void add_image(brisq_messages *messages, const char *path) {
    FILE *file = fopen(path, "rb");
    long size = file && fseek(file, 0, SEEK_END) == 0 ? ftell(file) : -1;
    uint8_t *bytes = size < 0 ? NULL : malloc(size);
    if (!bytes) {
        perror(path);
        exit(1);
    }
    rewind(file);
    check(brisq_messages_add_image(messages, bytes, fread(bytes, 1, size, file)));
    free(bytes);
    fclose(file);
}

int main(int argc, char **argv) {
    brisq_set_log(print_notice, stderr, 2);
    if (argc < 3) {
        list_devices();
        return 0;
    }

    brisq_model *model;
    brisq_load_options loading = {.size = sizeof loading, .projector = argc > 4 ? argv[4] : NULL};
    check(brisq_model_load(argv[1], &loading, &model));

    brisq_messages *messages;
    check(brisq_messages_new(&messages));
    check(brisq_messages_add(messages, "user", argv[2]));
    if (argc > 3) add_image(messages, argv[3]);

    brisq_sampling sampling = {.size = sizeof sampling};
    check(brisq_model_sampling(model, &sampling));
    sampling.temperature = 0;
    brisq_reply_options options = {.size = sizeof options, .sampling = &sampling, .max_tokens = 100};

    brisq_stream *stream;
    const brisq_event *event;
    check(brisq_chat(model, messages, &options, &stream));
    while (check(brisq_stream_next(stream, &event)), event) {
        if (event->kind == BRISQ_EVENT_TEXT) fwrite(event->text, 1, event->text_length, stdout);
        if (event->kind == BRISQ_EVENT_DONE) putchar('\n');
        fflush(stdout);
    }

    brisq_stream_free(stream);
    brisq_messages_free(messages);
    brisq_model_free(model);
    return 0;
}
