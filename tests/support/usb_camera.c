/* A V4L2 camera without MJPEG, for LD_PRELOAD, so that FFmpeg's own V4L2 code runs against it.
 * Each time that it is opened it gives a few frames, brighter than the last time's, and is then
 * unplugged. A memory file stands for the driver's buffers. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/videodev2.h>
#include <stdarg.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <unistd.h>

enum { WIDTH = 64, HEIGHT = 64, BYTES = WIDTH * HEIGHT * 2, BUFFERS = 16, FRAMES = 8 };

static int device = -1, plugs, frames;

int open64(const char *path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    int mode = va_arg(rest, int);
    va_end(rest);
    if (strcmp(path, "/dev/v4l/by-id/stand-in"))
        return syscall(SYS_openat, AT_FDCWD, path, flags, mode);
    frames = 0;
    device = memfd_create("camera", 0);
    return ftruncate(device, BYTES * BUFFERS) ? -1 : device;
}

static int fail(int number) {
    errno = number;
    return -1;
}

static int dequeue(struct v4l2_buffer *buffer) {
    unsigned char yuyv[BYTES];
    if (frames == FRAMES)
        return fail(ENODEV);
    for (int at = 0; at < BYTES; at++)
        yuyv[at] = at % 2 ? 128 : plugs == 1 ? 16 : 235;
    buffer->index = frames++;
    buffer->bytesused = pwrite(device, yuyv, BYTES, buffer->index * BYTES);
    return gettimeofday(&buffer->timestamp, NULL);
}

int ioctl(int descriptor, unsigned long request, void *argument) {
    struct v4l2_buffer *buffer = argument;
    if (descriptor != device || _IOC_TYPE(request) != 'V')
        return syscall(SYS_ioctl, descriptor, request, argument);
    switch ((unsigned)request) {
    case VIDIOC_QUERYCAP:
        ((struct v4l2_capability *)argument)->capabilities =
            V4L2_CAP_VIDEO_CAPTURE | V4L2_CAP_STREAMING;
        return 0;
    case VIDIOC_G_FMT:
    case VIDIOC_S_FMT:
        ((struct v4l2_format *)argument)->fmt.pix =
            (struct v4l2_pix_format){WIDTH, HEIGHT, V4L2_PIX_FMT_YUYV, V4L2_FIELD_NONE};
        return 0;
    case VIDIOC_G_PARM:
        ((struct v4l2_streamparm *)argument)->parm.capture.timeperframe = (struct v4l2_fract){1, 30};
        return 0;
    case VIDIOC_REQBUFS:
        ((struct v4l2_requestbuffers *)argument)->count = BUFFERS;
        return 0;
    case VIDIOC_QUERYBUF:
        buffer->length = BYTES;
        buffer->m.offset = buffer->index * BYTES;
        return 0;
    case VIDIOC_STREAMON:
        plugs++;
        return 0;
    case VIDIOC_DQBUF:
        return dequeue(buffer);
    case VIDIOC_G_INPUT:
        *(int *)argument = 0;
        return 0;
    case VIDIOC_ENUMINPUT:
    case VIDIOC_QBUF:
    case VIDIOC_STREAMOFF:
        return 0;
    }
    return fail(ENOTTY);
}
