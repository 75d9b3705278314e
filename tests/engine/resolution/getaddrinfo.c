/* Print what this C library resolves a name to, one address a line. */
#include <netdb.h>
#include <stdio.h>
#include <sys/socket.h>

int main(int argc, char **argv) {
  struct addrinfo hints = {.ai_socktype = SOCK_STREAM}, *found;
  char text[64];
  if (argc != 2 || getaddrinfo(argv[1], NULL, &hints, &found)) return 0;
  for (; found; found = found->ai_next)
    if (!getnameinfo(found->ai_addr, found->ai_addrlen, text, sizeof text, NULL, 0, NI_NUMERICHOST))
      puts(text);
  return 0;
}
