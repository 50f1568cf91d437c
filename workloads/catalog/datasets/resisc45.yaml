# The download is TorchGeo's copy, which keeps the file names. The publisher's own is a RAR file.
title: NWPU-RESISC45
credit: Cheng, Han and Lu, 2017
classes: 45
sizes: {train: 3150, val: 3150, test: 25200}
images:
  layout: files
  get: https://huggingface.co/datasets/isaaccorley/resisc45/resolve/883edc0eee77b2c84225472f10f126e3ed83fa6e/NWPU-RESISC45.zip
  archives: 'NWPU-RESISC45\.(zip|rar)'
  mark: '([a-z_]+)/\1_\d{3}\.jpg|(images|)/[a-z_]+_\d{3}\.jpg'
  download:
    url: https://huggingface.co/datasets/isaaccorley/resisc45/resolve/883edc0eee77b2c84225472f10f126e3ed83fa6e/NWPU-RESISC45.zip
    checksum: sha256:beeecd0b63656290ae6d65cf7763185b0c1c4c54a753ef8088d6fba3faaf1f53
    megabytes: 430
published:
  repository: 7494zdl/PS-CBM
  commit: 749c6e3b044606c18d60ce07e3b32171f25ef563
  bank:
    path: data/generate_concept/concept/Resisc45_concepts_gpt-4o_final.json
    sha256: faecef269f56c50c56bc112df70efd7d111b995b77bd76d07eab87720ebc603d
  class_list:
    path: data/classes_name/Resisc45_classes.txt
    sha256: 3c2177013901f0eff00faa98fd8d1614e233afed349791b1276bb5e028b3cead
  splits:
    train:
      path: dataset/Resisc45/splits/class2images_train.p
      sha256: a528495b49bad77b2c3644137b26fa5de20f9802fc1885c19934115d5d46817a
    val:
      path: dataset/Resisc45/splits/class2images_val.p
      sha256: 5c7edf9178b916e71e3a99ac4521038038859180d5333f07b8d7a8eb1f710e2e
    test:
      path: dataset/Resisc45/splits/class2images_test.p
      sha256: 276d0dda91df5c2f6dc7d13f5be5c8afb450c15c97bc7768facc1e98c290a008
